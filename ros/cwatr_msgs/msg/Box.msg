# In pixels of the input image, from its top left corner.
float32 x_min
float32 y_min
float32 x_max
float32 y_max
