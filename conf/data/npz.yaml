# Your own arrays, at data.path. Set data.flip=true if a mirrored image keeps its class.
name: npz
