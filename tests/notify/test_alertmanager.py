import json
import time
from urllib.parse import parse_qs, urlsplit

from tests.support.deployment import stream
from tests.support.notifying import PAGE, event

AWKWARD = 'p "7" <b>{{ .x }}</b>\n&#% /../ é泵' + "x" * 900


def told(hook, status):
    """What Alertmanager has passed on to a person."""
    return [alert for body in hook.accepted() for alert in body["alerts"] if alert["status"] == status]


def stored(app):
    latest = {each.key(): each.value() for each in app.committed(f"{app.app}-notify-alertmanager")}
    return [json.loads(value) for value in latest.values() if value]


def test_a_workers_alerts_reach_both_receivers_and_one_that_is_down_delays_nothing(app, alertmanager, new_hook):
    webhook = new_hook()
    webhook.answer = lambda body: 503
    app.receivers(alertmanager={"url": alertmanager.url, "resend": "1s"}, webhook={"url": webhook.url})
    app.notifier()
    app.send(stream(1, 1500, 12))
    app.start()
    app.wait_until_done()
    events = app.events()
    states = {(each["alert"], each["entity"]): each["state"] for each in events}
    firing = sorted(entity for (_, entity), state in states.items() if state == "firing")
    assert 0 < len(firing) < len(states)
    app.wait_until_read("alertmanager")
    app.wait(lambda: alertmanager.firing() == firing)
    webhook.answer = lambda body: 200
    app.wait_until_read("webhook")
    assert sorted(body["id"] for body in webhook.accepted()) == sorted(each["id"] for each in events)


def test_a_person_hears_of_a_firing_and_of_its_end_whatever_has_changed_between(app, alertmanager, hook):
    labels = {"labels": {"team": "north", "severity": "low"}, "labels_by_alert": {"failing": {"severity": "page"}}}
    app.receivers(alertmanager={"url": alertmanager.url, **labels})
    app.publish([event("aborted")], abort=True)
    app.publish([event("history"), event("history", 2), event(AWKWARD)])
    notifier = app.notifier()
    (firing,) = app.wait(lambda: told(hook, "firing"))
    own = {"alertname": "failing", "entity": AWKWARD, "app": app.app}
    assert firing["labels"] == own | {"team": "north", "severity": "page"}
    assert (firing["annotations"]["id"], firing["annotations"]["value"]) == (event(AWKWARD)["id"], "0.48")
    assert firing["generatorURL"].startswith(f"{PAGE}#")
    assert parse_qs(urlsplit(firing["generatorURL"]).fragment) == {"entity": [AWKWARD]}
    app.wait(lambda: [episode for episode in stored(app) if episode["shown"]])
    notifier.stop()

    app.receivers(alertmanager={"url": alertmanager.url, "labels": {"team": "south"}, "resend": "1s"})
    app.publish([event(AWKWARD, 2, cause="removed", value=None, model="pump@other")])
    app.notifier()
    (resolved,) = app.wait(lambda: told(hook, "resolved"))
    assert (resolved["fingerprint"], resolved["annotations"]["resolved_cause"]) == (firing["fingerprint"], "removed")
    assert (alertmanager.firing(), len(told(hook, "firing"))) == ([], 1)


def test_an_alert_keeps_firing_through_restarts_of_both_sides_and_the_topics_retention(app, alertmanager):
    app.receivers(alertmanager={"url": alertmanager.url, "resend": "1s", "expire": "3s"})
    fleet = [f"p{number:03}" for number in range(600)]
    app.publish(map(event, fleet))
    notifier = app.notifier()
    app.wait(lambda: alertmanager.firing() == fleet)
    app.publish([event(entity, 2) for entity in fleet[300:]])
    app.wait_until_read("alertmanager")
    alertmanager.kill()
    alertmanager.start()
    app.wait(lambda: alertmanager.firing() == fleet[:300])

    notifier.kill()
    app.wait(lambda: alertmanager.firing() == [])  # so it was only the resending that kept them
    app.expire_events()
    notifier = app.notifier()
    app.wait(lambda: alertmanager.firing() == fleet[:300])
    assert "LOST" not in notifier.log
    app.wait(lambda: len(stored(app)) == 300)


def test_an_alert_that_came_and_went_while_alertmanager_was_down_still_reaches_a_person(app, alertmanager, hook):
    alertmanager.kill()
    app.receivers(alertmanager={"url": alertmanager.url, "resend": "1s"})
    app.publish([event("before", 2)])
    notifier = app.notifier()
    app.wait_until_read("alertmanager")
    app.publish([event("p7")], timestamp=int(time.time() - 12) * 1000)
    app.publish([event("p7", 2, cause="afresh")])
    app.wait_until_read("alertmanager")
    notifier.kill()
    app.expire_events()
    app.notifier()
    alertmanager.start()
    app.wait(lambda: told(hook, "resolved"))
    assert [alert["labels"]["entity"] for alert in told(hook, "firing")] == ["p7"]


def test_a_standby_takes_over_and_a_dead_member_of_the_cluster_holds_up_no_other(app, new_alertmanager):
    dead, live = new_alertmanager(), new_alertmanager()
    dead.kill()
    app.receivers(alertmanager={"url": [dead.url, f"{live.url}/api/v2/alerts"], "resend": "1s"})
    app.publish([event("p1"), event("p2")])
    pair = [app.notifier(), app.notifier()]
    app.wait(lambda: all("Successfully synced group" in each.log for each in pair))
    app.wait(lambda: live.firing() == ["p1", "p2"])
    (active,) = app.wait(lambda: len(found := [each for each in pair if each.metric("active")]) == 1 and found)
    active.kill()
    app.publish([event("p1", 2), event("p3")])
    app.wait(lambda: live.firing() == ["p2", "p3"])
    dead.start()
    app.wait(lambda: dead.firing() == ["p2", "p3"])


def test_an_alert_that_is_refused_holds_up_no_other_and_is_offered_again(app, hook):
    def entities(bodies):
        return {alert["labels"]["entity"] for body in bodies for alert in body}

    hook.answer = lambda body: 400 if "p3" in entities([body]) else 200
    app.receivers(alertmanager={"url": f"{hook.url}/prefix/", "resend": "1s"})
    fleet = {f"p{number}" for number in range(9)}
    app.publish(map(event, fleet))
    notifier = app.notifier()
    app.wait(lambda: entities(hook.accepted()) == fleet - {"p3"} and notifier.metric("refused_total"))
    hook.answer = lambda body: 200
    app.wait(lambda: entities(hook.accepted()) == fleet)
    assert {request.path for request in hook.requests} == {"/prefix/api/v2/alerts"}
