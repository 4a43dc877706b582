# A phrase of a caption, and the box that it speaks of.
string text
uint32 start  # in characters of the caption
uint32 end
string label
Box box
uint32[] objects  # indices into the caption's objects: several for a plural, none for a faint box
