"""The iterators over images in a RecordIO file, which MXNet has in C++, and their augmentations."""
