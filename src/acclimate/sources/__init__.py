"""What users point us at: files and folders, class lists, and labelled data sets."""
