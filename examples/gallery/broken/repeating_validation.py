"""endless: the validation set repeats, and Keras isn't told when to stop. End it with Ctrl-C."""

import keras
import numpy as np
import tensorflow as tf

x, y = np.random.rand(256, 4).astype("float32"), np.random.rand(256).astype("float32")
rows = tf.data.Dataset.from_tensor_slices((x, y)).batch(32)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(rows, validation_data=rows.repeat(), epochs=2, shuffle=False, verbose=0)
