"""The dashboard over real HTTP, on a store that tests fill through real ingest."""

import csv
import io
from contextlib import ExitStack, contextmanager

import httpx
from prometheus_client import CollectorRegistry

from beltgrade_trainer.accounts.users import Accounts
from beltgrade_trainer.fleet.recipes import create_recipe
from beltgrade_trainer.settings import TrainerSettings, Web
from beltgrade_trainer.web.hosting import hosted
from tests.trainer.helpers import Bench

PASSWORD = "long enough to pass"
MARKUP = '<img src=x onerror="document.title=1"></b>/&amp;'
FORMULA = "=HYPERLINK(A1);@SUM(1)"


class Dashboard:
    def __init__(self, store, url, stack):
        self.store, self.url, self._stack = store, url, stack
        self.accounts, self.bench = Accounts(store), Bench(store)
        self.admin = self.with_token("admin")

    def client(self, **options):
        # Loading the system's certificates for each client would take most of a test's time.
        client = httpx.Client(base_url=f"{self.url}/api/", timeout=120, verify=False, **options)
        return self._stack.enter_context(client)

    def with_token(self, role, name=None):
        user_id = self.accounts.add(name or f"the {role}", role, actor="tester")
        token = self.accounts.create_token(user_id, "tests", role, actor="tester")
        return self.client(headers={"Authorization": f"Bearer {token}"})

    def person(self, name, role="operator"):
        user_id = self.accounts.add(name, role, actor="tester")
        self.accounts.set_password(user_id, PASSWORD, actor="tester")
        return user_id

    def browser(self, name, password=PASSWORD):
        client = self.client()
        session = answer(client.post("session", json={"name": name, "password": password}))
        client.headers["X-CSRF-Token"] = session["csrf_token"]
        return client

    def get(self, route, **parameters):
        return answer(self.admin.get(route, params=parameters))

    def recipe(self, name="rice"):
        self.bench.do(create_recipe, name, classes=["good", "broken"], reject_classes=["broken"])


@contextmanager
def running(store, folder):
    settings = TrainerSettings(folder=folder, web=Web(port=0))
    with hosted(store, settings, CollectorRegistry()) as url, ExitStack() as stack:
        yield Dashboard(store, url, stack)


def answer(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


def refusal(response, status):
    assert response.status_code == status, response.text
    return response.json()["detail"]


def csv_rows(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))
