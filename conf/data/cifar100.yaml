# Through torchvision, which downloads it to data.path or ~/.cache/evo_nas.
name: cifar100
