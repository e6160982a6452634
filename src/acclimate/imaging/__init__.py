"""Image to image: decoding, preprocessing, views, corruptions and the built-in photos."""
