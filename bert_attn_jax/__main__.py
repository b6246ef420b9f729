from bert_attn_jax.cli.main import main

main()
