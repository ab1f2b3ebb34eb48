"""Why a model gave its verdict: class activation maps, occlusion and activations."""
