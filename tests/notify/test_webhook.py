import itertools
import json
import random

from tests.support.notifying import PAGE, event


def histories(events):
    """Each entity's ids in order, with a repeat of the one before left out."""
    by_entity = {}
    for each in events:
        by_entity.setdefault(each["entity"], []).append(each["id"])
    return {entity: [name for name, _ in itertools.groupby(ids)] for entity, ids in by_entity.items()}


def test_every_event_arrives_in_its_entitys_order_though_requests_fail(app, hook):
    chance = random.Random(1)
    hook.answer = lambda body: chance.choices([200, 429, 500, 503], [30, 1, 1, 1])[0]
    app.receivers(webhook={"url": hook.url})
    events = [event(f"p{number}", changes) for changes in range(1, 11) for number in range(20)]
    app.publish([event("aborted")], abort=True)
    app.broker.send(app.alerts, [(b"p1", b"\xff not JSON"), (b"p1", b'{"id": 3}'), (b"p1", None)])
    app.publish(events)
    notifier = app.notifier()
    app.wait_until_read("webhook")
    assert histories(hook.accepted()) == histories(events)
    assert events[0] | {"app": app.app, "link": f"{PAGE}#entity=p0"} in hook.accepted()
    keys = {(request.body["id"], request.headers["Idempotency-Key"]) for request in hook.requests}
    assert len(keys) == len(dict(keys)) == len({key for _, key in keys}) < len(hook.requests)
    assert (notifier.metric("delivered_total"), notifier.metric("unreadable_total")) == (200, 3)


def test_a_kill_loses_nothing_that_the_receiver_had_not_accepted(app, hook):
    hook.answer = lambda body: 503 if body["entity"] == "stuck" else 200
    app.receivers(webhook={"url": hook.url})
    app.publish([event("early")], partition=0)
    notifier = app.notifier()
    app.wait_until_read("webhook")
    app.publish([event("stuck"), event("stuck", 2), event("later")], partition=0)
    app.publish([event("elsewhere")], partition=1)
    app.wait(lambda: app.positions("webhook")[1] == app.broker.offsets(app.alerts)[1])
    app.wait(lambda: histories(hook.accepted()).keys() == {"early", "later", "elsewhere"})
    notifier.kill()
    notifier.wait()
    hook.requests.clear()
    hook.answer = lambda body: 200
    app.notifier()
    app.wait_until_read("webhook")
    assert histories(hook.accepted()) == histories([event("stuck"), event("stuck", 2), event("later")])


def test_an_event_that_is_refused_is_kept_and_the_next_goes_on(app, hook):
    hook.answer = lambda body: 422 if body["state"] == "firing" else 200
    app.receivers(webhook={"url": hook.url})
    app.publish([event("p7"), event("p7", 2)])
    notifier = app.notifier()
    app.wait_until_read("webhook")
    assert [body["id"] for body in hook.accepted()] == ["failing:p7:7:2"]
    assert [json.loads(each.value()) for each in app.committed(f"{app.app}-notify-webhook")] == [hook.requests[0].body]
    assert "refused the event 'failing:p7:7:1' with status 422" in notifier.log


def test_secrets_reach_the_receiver_and_not_the_log(app, hook):
    hook.answer = lambda body: 401
    app.receivers(webhook={"url_env": "HOOK_URL", "token_env": "HOOK_TOKEN"})
    app.publish([event("p7")])
    notifier = app.notifier(HOOK_URL=f"{hook.url}/hunter2?sig=a%2Fb%3D", HOOK_TOKEN="hunter3\n")
    app.wait(lambda: "status 401. Check the login under `notify.webhook`" in notifier.log)
    hook.answer = lambda body: 200
    app.wait_until_read("webhook")
    notifier.stop()
    request = hook.requests[-1]
    assert (request.path, request.headers["Authorization"]) == ("/hunter2?sig=a%2Fb%3D", "Bearer hunter3")
    assert "hunter" not in notifier.log


def test_events_that_kafka_deleted_unread_are_reported(app, hook):
    app.receivers(webhook={"url": hook.url})
    app.publish([event("p1")], partition=0)
    notifier = app.notifier()
    app.wait_until_read("webhook")
    notifier.stop()
    app.broker.send(app.alerts, [{"value": json.dumps(event("p2")), "partition": 0}])
    app.expire_events()
    app.publish([event("p3")], partition=0)
    notifier = app.notifier()
    app.wait_until_read("webhook")
    assert [body["entity"] for body in hook.accepted()] == ["p1", "p3"]
    assert "ALERTS LOST" in notifier.log
    assert notifier.metric("lost_total") == 1


def test_delivery_goes_on_after_the_broker_restarts(app, hook):
    app.receivers(webhook={"url": hook.url})
    app.publish([event("p1")])
    app.notifier()
    app.wait_until_read("webhook")
    app.broker.kill()
    app.broker.start()
    app.publish([event("p1", 2)])
    app.wait_until_read("webhook")
    assert histories(hook.accepted()) == histories([event("p1"), event("p1", 2)])
