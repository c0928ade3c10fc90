# Parts of a timm network, which space.backbone names.
name: pretrained
