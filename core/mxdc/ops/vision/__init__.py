"""Images, resampling, regions and boxes."""
