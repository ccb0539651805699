import re
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.accounts.users import Accounts
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.schema import credentials, users
from beltgrade_trainer.web.throttle import Throttle
from tests.trainer.helpers import Belt, rows
from tests.trainer.web.helpers import PASSWORD, answer, refusal

# Every change that the API can make, and every reading that is not open to viewers.
LEAST_ROLE = {
    "anyone": "POST session, POST session/link",
    "viewer": "PUT session/password, POST tokens, DELETE tokens/1, DELETE session",
    "operator": """
        POST belts/1/arm, POST belts/1/recipe, POST belts/1/lot, POST belts/1/sensitivity,
        POST belts/1/snapshot, POST belts/1/test-pulse, POST belts/1/samples,
        DELETE belts/1/commands/1, DELETE bags/1,
        PUT belts/1/throughput, POST alarms/acknowledge, PUT frames/1/label, POST frames,
        POST labels, POST queue, POST objects/queue, DELETE uploads/1,
        POST uploads/plan, POST uploads/depth, POST frames/1/boxes,
        POST labels/undo, POST lab/preview, POST lab/import, POST trainings,
        PUT rejects/1/good, DELETE rejects/1/good, DELETE learnings/1""",
    "admin": """
        DELETE belts/1, POST recipes, PUT recipes, POST recipes/rename,
        PUT lab/limit, POST models, POST recipes/backbone, DELETE recipes/backbone,
        POST models/1/approve, POST models/1/reject, POST roll-back, POST learnings,
        GET webhooks, POST webhooks, POST webhooks/1/test, DELETE webhooks/1,
        GET users, POST users, POST users/1/link, PUT users/1/role, DELETE users/1""",
}


def secret_of(link):
    return {"secret": link.rpartition("/")[2]}


def test_each_role_is_refused_exactly_what_it_may_not_do(web):
    roles = list(LEAST_ROLE)
    listed = {call.strip(): role for role, text in LEAST_ROLE.items() for call in text.split(",")}
    documented = {
        f"{method.upper()} {re.sub('{.*?}', '1', path.removeprefix('/api/'))}": operation
        for path, methods in web.get("openapi.json")["paths"].items()
        for method, operation in methods.items()
    }
    assert {call for call in documented if not call.startswith("GET")} <= set(listed)
    assert set(listed) <= set(documented)
    clients = {"anyone": web.client(), "admin": web.with_token("admin", "second admin")}
    clients |= {role: web.with_token(role) for role in ("viewer", "operator")}
    for call in sorted(documented, key="DELETE session".__eq__):
        needed = listed.get(call, "viewer")
        assert documented[call].get("security", [{"token": ["anyone"]}]) == [{"token": [needed]}]
        for role, client in clients.items():
            status = client.request(*call.split()).status_code
            if roles.index(role) < roles.index(needed):
                assert status == (401 if role == "anyone" else 403), (role, call)
            else:
                assert status not in (401, 403) and status < 500, (role, call)


def test_a_new_installation_is_entered_only_by_its_one_time_link(web):
    link = web.accounts.sign_in_link(web.accounts.first_admin(), web.url)
    browser = web.client()
    for password in ("", "admin", "beltgrade"):
        refusal(browser.post("session", json={"name": "the admin", "password": password}), 401)

    response = browser.post("session/link", json=secret_of(link))
    assert {"HttpOnly", "SameSite=strict"} <= set(response.headers["Set-Cookie"].split("; "))
    assert "used" in refusal(web.client().post("session/link", json=secret_of(link)), 401)

    browser.headers["X-CSRF-Token"] = answer(response)["csrf_token"]
    assert "10 characters" in refusal(browser.put("session/password", json={"password": "a"}), 400)
    answer(browser.put("session/password", json={"password": PASSWORD}))
    assert web.accounts.first_admin() is None
    assert answer(web.browser(" The Admin ").get("session"))["role"] == "admin"


def test_a_link_opened_many_times_at_once_signs_in_once(store):
    accounts = Accounts(store)
    secret = secret_of(accounts.sign_in_link(accounts.first_admin(), ""))["secret"]
    with ThreadPoolExecutor(8) as pool:
        sessions = [found for found in pool.map(accounts.use_link, [secret] * 8) if found]
    assert [accounts.caller("session", session).name for session in sessions] == ["admin"]


def test_secrets_are_stored_only_as_hashes_and_work_only_as_what_they_are(web):
    user_id = web.person("night")
    secrets = {
        "link": secret_of(web.accounts.link(user_id, web.url, actor="x"))["secret"],
        "session": web.accounts.start_session(user_id),
        "token": web.accounts.create_token(user_id, "script", "viewer", actor="x"),
    }
    stored = repr([rows(web.store, table) for table in (users, credentials, schema.audit)])
    assert "$argon2id$" in stored
    assert not any(secret in stored for secret in (PASSWORD, *secrets.values()))
    for kind in secrets:
        assert [other for other in secrets if web.accounts.caller(kind, secrets[other])] == [kind]


def test_links_and_sessions_expire(sqlite_store):
    hours = [1.0]
    accounts = Accounts(sqlite_store, lambda: 3600 * hours[0])
    user_id = accounts.add("night", "operator", actor="x")
    link = secret_of(accounts.link(user_id, "", actor="x"))["secret"]
    idle, busy = accounts.start_session(user_id), accounts.start_session(user_id)
    for hours[0] in range(10, 30 * 24, 10):
        assert accounts.caller("session", busy)
        if hours[0] == 30:
            assert not accounts.caller("session", idle)
            assert not accounts.use_link(link)
    hours[0] = 30 * 24 + 1.5
    assert not accounts.caller("session", busy)


def test_a_cookie_changes_nothing_without_its_own_csrf_token(web):
    web.person("night")
    web.bench.join(Belt())
    browser, other = web.browser("night"), web.browser("night")
    for token in ("", "wrong", other.headers["X-CSRF-Token"]):
        response = browser.post("belts/belt-1/snapshot", headers={"X-CSRF-Token": token})
        assert "CSRF" in refusal(response, 403)
    assert not rows(web.store, schema.commands)
    # This is the only kind of body that a form on another site can make look like JSON.
    as_form = {"content": f'{{"name": "night", "password": "{PASSWORD}"}}'}
    refusal(web.client().post("session", headers={"Content-Type": "text/plain"}, **as_form), 422)
    answer(browser.post("belts/belt-1/snapshot"))


def test_wrong_passwords_are_throttled_and_logged(web):
    web.person("night")

    def attempt(password):
        return web.client().post("session", json={"name": "night", "password": password})

    with ThreadPoolExecutor(8) as pool:
        statuses = [response.status_code for response in pool.map(attempt, "abcdefgh")]
    assert sorted(statuses) == [401] * 5 + [429] * 3
    response = attempt(PASSWORD)
    assert "try again" in refusal(response, 429)
    assert 0 < int(response.headers["Retry-After"]) <= 300
    assert len(web.get("audit", search="night wrong password")) == 5


def test_the_throttle_lifts_and_one_address_cannot_lock_out_another():
    now_s = [0.0]
    throttle = Throttle(lambda: now_s[0])
    assert [throttle.admit("night", "a") for _ in range(100)] == [0] * 5 + [300] * 95
    assert throttle.admit("night", "b") == 0
    assert sum(throttle.admit(f"name {n}", "c") == 0 for n in range(100)) == 20
    assert sum(throttle.admit("day", f"address {n}") == 0 for n in range(100)) == 50
    now_s[0] = 299
    assert throttle.admit("night", "a") == 1
    now_s[0] = 300
    assert throttle.admit("night", "a") == 0


def test_a_demoted_person_revokes_their_token_but_a_lesser_token_does_not(web):
    user_id = web.person("night")
    browser = web.browser("night")
    answer(browser.post("tokens", json={"label": "line", "role": "operator"}))
    secret = answer(browser.post("tokens", json={"label": "screen"}))["token"]
    line = f"tokens/{answer(browser.get('tokens'))[0]['id']}"
    refusal(web.client(headers={"Authorization": f"Bearer {secret}"}).delete(line), 404)
    answer(web.admin.put(f"users/{user_id}/role", json={"role": "viewer"}))
    answer(browser.delete(line))
    assert [token["label"] for token in answer(browser.get("tokens"))] == ["screen"]


def test_changes_to_an_account_reach_its_sessions_and_tokens_at_once(web):
    user_id = web.person("night")
    browser, elsewhere = web.browser("night"), web.browser("night")
    refusal(browser.post("tokens", json={"label": "more", "role": "admin"}), 403)
    token = answer(browser.post("tokens", json={"label": "line", "role": "operator"}))["token"]
    script = web.client(headers={"Authorization": f"Bearer {token}"})
    assert [one["label"] for one in answer(browser.get("tokens"))] == ["line"]
    refusal(browser.delete(f"tokens/{web.get('tokens')[0]['id']}"), 404)

    new = {"password": "another long one", "current": "a guess"}
    refusal(script.put("session/password", json=new), 403)
    answer(browser.put("session/password", json=new | {"current": PASSWORD}))
    refusal(elsewhere.get("belts"), 401)

    answer(web.admin.put(f"users/{user_id}/role", json={"role": "viewer"}))
    assert {answer(client.get("session"))["role"] for client in (browser, script)} == {"viewer"}
    answer(web.admin.delete(f"users/{user_id}"))
    assert {client.get("belts").status_code for client in (browser, script)} == {401}


def test_the_last_admin_stays_and_names_are_unique(sqlite_store):
    accounts = Accounts(sqlite_store)
    user_id = accounts.add("QA lead", "admin", actor="x")
    with pytest.raises(BeltgradeError, match="only admin"):
        accounts.remove(user_id, actor="x")
    with pytest.raises(BeltgradeError, match="only admin"):
        accounts.set_role(user_id, "viewer", actor="x")
    for name in ("qa  LEAD ", "Trainer", " ", "a\0b", "x" * 65):
        with pytest.raises(BeltgradeError, match="name"):
            accounts.add(name, "viewer", actor="x")


def test_large_bodies_are_refused_before_they_are_read(web):
    def status(route, size, headers=""):
        address = urlsplit(web.url)
        with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
            head = f"POST /api/{route} HTTP/1.1\r\nHost: x\r\nContent-Length: {size}\r\n{headers}"
            connection.sendall(f"{head}\r\n".encode())
            return int(connection.recv(100).split()[1])

    admin = f"Authorization: {web.admin.headers['Authorization']}\r\n"
    assert status("session", 64_001) == 413
    assert status("lab/import", 20_000_001, admin) == 413
    assert status("frames?recipe=rice", 25_000_001, admin) == 413
    assert status("models?recipe=rice", 64_000_001, admin) == 413
    assert status("models?recipe=rice", 1_000_000) == 401
    undeclared = web.client().post("session", content=iter([b" " * 40_000] * 2))
    assert undeclared.status_code == 413


def test_bad_requests_get_one_line(either_web):
    web = either_web
    web.recipe()
    web.bench.join(Belt())
    for method, route, body, status, words in [
        ("GET", "belts/nowhere", None, 404, "no board 'nowhere'"),
        ("GET", "belts/a%00b/chart", None, 404, "no board"),
        ("GET", f"frames/{10**30}.png", None, 404, "no frame"),
        ("GET", f"audit?before={10**30}", None, 422, "before"),
        ("GET", "audit?search=%00", None, 422, "printable"),
        ("GET", "reports/lot?lot=none", None, 404, "no records of lot"),
        ("GET", "reports/shift?start=2027-01-02&end=2027-01-01", None, 400, "after the start"),
        ("GET", "reports/shift?start=0001-01-01&end=0001-01-02", None, 400, "year"),
        ("GET", "reports/shift?start=soon&end=2027-01-01", None, 422, "start"),
        ("GET", "audit.csv?zone=../x", None, 400, "not a time zone"),
        ("POST", "belts/belt-1/sensitivity", {"sensitivity": 2}, 422, "sensitivity"),
        ("POST", "belts/belt-1/test-pulse", {"lane": 0}, 422, "confirm"),
        ("POST", "belts/belt-1/arm", {"armed": True, "force": 1}, 422, "force"),
        ("POST", "frames?recipe=rice&name=a.png", "not a picture", 400, "a.png"),
        ("POST", "models?recipe=rice", "not a model", 400, "model"),
        ("POST", "roll-back?recipe=rice", None, 400, "no earlier model"),
    ]:
        detail = refusal(web.admin.request(method, route, json=body), status)
        assert words in detail and "\n" not in detail, route


def test_the_app_and_its_reference_need_nothing_from_elsewhere(web):
    page = web.client(follow_redirects=True).get("docs")
    assert page.url.fragment == "/settings/api"
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy
    assert web.admin.get("belts").headers["Cache-Control"] == "no-store"


def test_the_users_command(cli, sqlite_store, tmp_path):
    def users(*arguments, **options):
        return cli("users", *arguments, "--data", tmp_path, **options)

    accounts = Accounts(sqlite_store)
    link = users("add", "Night", "--role", "operator").stdout.strip()
    assert link.startswith("http://127.0.0.1:8080/#/welcome/")
    assert accounts.use_link(secret_of(link)["secret"])
    users("password", "night", input=f"{PASSWORD}\n")
    assert accounts.check_password("night", PASSWORD)
    assert accounts.caller("token", users("token", "night").stdout.strip()).role == "viewer"
    failed = users("token", "night", "--role", "admin", check=False)
    assert failed.returncode and "more than its owner's role" in failed.stderr
