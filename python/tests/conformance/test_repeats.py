"""Whatever is asked twice is done once."""

from support.reference import GOLDEN
from swarmflow.v1.stage_pb2 import EvaluateInput
from swarmflow.v1.tensor_pb2 import TensorHeader


def test_repeated_activities_give_the_first_results_and_change_no_bit(worker, new_run):
    plain, run = (new_run({"batch.microbatches": 2}).prepare(worker) for _ in range(2))
    plain.place(worker)
    plain.train(worker, range(2))

    run.place(worker)
    for step in range(2):
        early = run.start_step(worker, step)  # These two overlap, and the next comes after both.
        summary = run.start_step(worker, step).get()
        if step == 0:
            run.ask(worker, "Load", run.load_input())
        assert early.get() == summary == run.start_step(worker, step).get()
        decision = run.decide(step, summary)
        run.update(worker, decision)
        run.update(worker, decision)
        assert run.start_step(worker, step).get() == summary

    assert run.all_bits(worker) == plain.all_bits(worker)
    evaluate = EvaluateInput(key=run.key, step=2, end_batch=2)
    assert run.ask(worker, "Evaluate", evaluate) == run.ask(worker, "Evaluate", evaluate)


def test_a_repeated_message_is_taken_and_a_repeated_pass_sends_nothing(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker, 3, 4)
    first, other = [GOLDEN["out/layers.1"].tobytes()], [GOLDEN["out/embed"].tobytes()]

    assert not run.send(worker, TensorHeader.FORWARD, first)
    assert not run.send(worker, TensorHeader.FORWARD, other)
    summary = run.start_step(worker).get()
    run.received(TensorHeader.BACKWARD)
    assert not run.send(worker, TensorHeader.FORWARD, other)
    run.start_pass(worker, "Forward").get()
    run.start_pass(worker, "Backward").get()

    assert abs(summary.losses[0] - GOLDEN["loss"]) < 5e-6
    assert not run.has_messages()


def test_a_retired_step_is_refused(worker, new_run):
    run = new_run().prepare(worker)
    run.place(worker)
    run.train(worker, range(2))

    assert run.start_pass(worker, "Forward", step=0).failure().type == "StaleStep"


def test_a_survey_finishes_a_decided_update_once(worker, new_run):
    plain, run = (new_run().prepare(worker) for _ in range(2))
    plain.place(worker)
    plain.train(worker, [0])
    run.place(worker)
    decision = run.decide(0, run.start_step(worker).get())

    for _ in range(2):
        assert run.survey(worker, version=1, decision=decision) == [0, 1, 2, 3]
        assert run.all_bits(worker) == plain.all_bits(worker)
