std_msgs/Header header  # the input image's
string text
float32 score
string reason  # why the text is empty: black, blank, noise or unsure
string[] tags
DetectedObject[] objects
Mention[] mentions
float32[] embedding  # empty unless the parameter `embeddings` is true
uint32 width
uint32 height
bool unchanged  # the scene is as before, and this is the earlier result
