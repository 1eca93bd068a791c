"""Files of evidence in, and files of posteriors out, in bounded memory."""
