name: fashion_mnist
path: ~/.cache/evo_nas
flip: true
