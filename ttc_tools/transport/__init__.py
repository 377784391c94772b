"""The mathematics of applying a stack. Nothing here touches a file."""
