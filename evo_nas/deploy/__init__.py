"""What a trained model keeps beside its weights, so that its answers can be acted on."""
