"""What the jobs that give each picture one label share: layouts, augmentation, loss and scoring."""
