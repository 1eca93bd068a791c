"""Files of evidence, read in bounded memory."""
