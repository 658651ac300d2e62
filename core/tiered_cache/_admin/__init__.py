"""Work on a whole cache: purging, scanning and warming."""
