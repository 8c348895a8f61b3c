"""The Train screen: pretraining, fine-tuning and preferences."""
