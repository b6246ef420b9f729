from bert_attn_jax.benchmarks.dry_run import estimated_cycles


def costing(cycles):
    return f'  %f = f32[] fusion(%p), backend_config={{"estimated_cycles":"{cycles}"}}'


MODULE = f"""HloModule made_up

%body (p: f32[]) -> f32[] {{
{costing(10)}
}}

%three_times (p: f32[]) -> pred[] {{
  %limit = s32[]{{:T(128)}} constant(3)
}}

%until_done (p: f32[]) -> pred[] {{
  %limit = s32[] get-tuple-element(%p), index=1
}}

%dear (p: f32[]) -> f32[] {{
{costing(2000)}
}}

ENTRY %main (p: f32[]) -> f32[] {{
{costing(1)}
  %a = f32[] while(%p), condition=%three_times, body=%body
  %b = f32[] while(%p), condition=%until_done, body=%body
  %c = f32[] conditional(%p, %p, %p), branch_computations={{%body, %dear}}
}}
"""


def test_loops_are_unrolled_and_the_dearest_branch_is_taken():
    assert estimated_cycles(MODULE, unknown_trips=50) == 1 + 3 * 10 + 50 * 10 + 2000
