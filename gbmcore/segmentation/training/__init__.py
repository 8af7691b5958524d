"""Training with Keras 3: device setup, network, loss, schedule and loop, for any structure."""
