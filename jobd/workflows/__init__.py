"""jobd for workflow tools, none of which jobd requires."""
