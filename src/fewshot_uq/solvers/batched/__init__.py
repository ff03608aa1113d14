"""The torch solver: any device, any differentiable loss, every group at once."""
