"""Drives the official Python SDK for tests/behaviour/peers.rs. Its one argument names the job."""

import asyncio
import sys

import runcycles as sdk
from runcycles.retry import CommitRetryEngine

config = sdk.CyclesConfig.from_env()
client = sdk.CyclesClient(config)
TOKENS = {"unit": "TOKENS", "tenant": "test", "action_kind": "llm", "action_name": "peer"}


@sdk.cycles(estimate=lambda cost: 10 if cost < 50 else cost, actual=lambda spent: spent, client=client, **TOKENS)
def spend(cost):
    assert sdk.get_cycles_context().reservation_id
    if cost < 0:
        raise KeyError("the work failed")
    return cost


@sdk.cycles(estimate=10, actual=7, client=sdk.AsyncCyclesClient(config), **TOKENS)
async def spend_later():
    return "done"


def raises(kind, call):
    try:
        call()
    except kind:
        return True
    return False


def body(reply, model):
    assert reply.is_success, reply
    return model.model_validate(reply.body, strict=False)


def tour():
    assert spend(7) == 7
    assert asyncio.run(spend_later()) == "done"
    assert raises(KeyError, lambda: spend(-1))
    assert raises(sdk.BudgetExceededError, lambda: spend(500))

    who = {"subject": {"tenant": "test"}, "action": {"kind": "llm", "name": "peer"}}

    def tokens(amount):
        return {"unit": "TOKENS", "amount": amount}

    def reserve(key):
        reply = client.create_reservation({"idempotency_key": key, "estimate": tokens(5), **who})
        return body(reply, sdk.ReservationCreateResponse).reservation_id

    decision = client.decide({"idempotency_key": "d", "estimate": tokens(500), **who})
    assert body(decision, sdk.DecisionResponse).reason_code == "BUDGET_EXCEEDED"
    held = reserve("first")
    extension = {"idempotency_key": "x", "extend_by_ms": 1000}
    body(client.extend_reservation(held, extension), sdk.ReservationExtendResponse)
    body(client.commit_reservation(held, {"idempotency_key": "c", "actual": tokens(3)}), sdk.CommitResponse)
    assert body(client.get_reservation(held), sdk.ReservationDetail).committed.amount == 3
    body(client.release_reservation(reserve("second"), {"idempotency_key": "r"}), sdk.ReleaseResponse)
    body(client.create_event({"idempotency_key": "e", "actual": tokens(2), **who}), sdk.EventCreateResponse)
    released = client.list_reservations(tenant="test", status="RELEASED")
    # The SDK's model of a row predates the protocol's finalized_at_ms, and its client does not use it.
    assert len(released.body["reservations"]) == 2
    assert body(client.get_balances(tenant="test"), sdk.BalanceResponse).balances[0].remaining.amount == 81


def flush():
    engine = CommitRetryEngine(config)
    engine.set_client(client)
    engine.flush(30)


{"spend-for-test": lambda: spend(7), "flush": flush, "tour": tour}[sys.argv[1]]()
