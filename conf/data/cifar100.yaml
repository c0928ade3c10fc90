name: cifar100
path: ~/.cache/evo_nas
flip: true
