"""One refusal for all the columns at fault, which ends with settings that can be pasted."""
