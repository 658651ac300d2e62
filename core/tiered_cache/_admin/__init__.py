"""Work on a whole cache: purging, warming, exporting and importing."""
