uint64 track  # follows the object from frame to frame; 0 if it has no track
string label
float32 score
Box box
string[] attributes  # surest first
