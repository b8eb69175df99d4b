"""Training: footage and rendered samples, the query sampler, losses and the loop."""
