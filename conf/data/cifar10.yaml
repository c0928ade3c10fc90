name: cifar10
path: ~/.cache/evo_nas
flip: true
