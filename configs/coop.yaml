# CoOp's protocol with CLIP ViT-B/32. Give your own images or features as --id, --test and --val.
id: train
test: test
backbone: vit_base_patch32_clip_224.openai
prompt: a photo of a {}.
ways: all
shots: [0, 1, 2, 4, 8, 16]
episodes: 3
heads: [zero-shot, tip-adapter, gda]
