"""The findings of `doctor`, and its checks of files and ports."""
