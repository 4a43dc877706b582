uint8 APPEARED=0
uint8 GONE=1

std_msgs/Header header  # of the image that settled it
uint8 type
DetectedObject object  # if it is gone, as it was last seen
