"""One module for each family of formats, with `read(path, max_megapixels)` and `write(file, picture, destination)`.

A library codes the bare pixels, and these take the place of the old ones in the original file. So whatever ttc does not
know is kept, and only what is known to be false is dropped.
"""
