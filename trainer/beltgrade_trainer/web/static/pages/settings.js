import { get, may, post, put, remove, session } from "../api.js";
import { h } from "../dom.js";
import { moment, sentence } from "../format.js";
import { ask, badge, button, card, change, empty, field, form, heading, notice, select, showOnce, table, tabs, toast } from "../ui.js";

const ROLES = [
  ["viewer", "Viewer: sees everything, changes nothing"],
  ["operator", "Operator: also runs belts, labels and trains"],
  ["admin", "Admin: also manages recipes, models and people"],
];

export function settingsHeading(current) {
  const signOut = async () => {
    await remove("session");
    location.replace(location.pathname); // a fresh page keeps nothing of this person's
  };
  return [
    heading("Settings", `${session.user.name} · ${session.user.role} role`, button("Sign out", signOut)),
    tabs([
      ["Account", "#/settings"],
      may("admin") && ["People", "#/settings/people"],
      may("admin") && ["Webhooks", "#/settings/webhooks"],
      ["API", "#/settings/api"],
    ], current),
  ];
}

const removeButton = (verb, what, text, route) => button(verb,
  () => ask({ title: `${verb} ${what}?`, text, confirm: verb, danger: true, action: () => remove(route) }),
  { kind: "small" });

export function accountPage() {
  async function savePassword({ current, password, again }, _, element) {
    if (password !== again) throw new Error("The two new passwords differ.");
    session.user = await put("session/password", { current, password });
    element.reset();
    toast("Password saved");
  }
  const newToken = () => ask({
    title: "New API token",
    body: [
      field("What it is for", "label", { required: true, maxlength: 100 }),
      select("Role", "role", ROLES.filter(([role]) => may(role))),
    ],
    confirm: "Make token",
    async action(values) {
      const { token } = await post("tokens", values);
      showOnce("Your token", "Send it as “Authorization: Bearer …”. It is not shown again.", token);
    },
  });
  const secret = { type: "password", required: true, minlength: 10, autocomplete: "new-password" };
  const view = (tokens) => [
    settingsHeading("Account"),
    session.user.came_by_link && notice("info", "Your sign-in link is used up. Choose a new password, so that you can sign in again."),
    h(".with-side",
      card("API tokens", button("New token", newToken, { icon: "plus" }), table([
        ["For", (token) => token.label],
        ["Owner", (token) => token.user],
        ["Role", (token) => sentence(token.role)],
        ["Last used", (token) => (token.used_s ? moment(token.used_s) : "Never"), "when"],
        ["", (token) => h(".actions", removeButton("Revoke", token.label, "Whatever uses it stops working.", `tokens/${token.id}`))],
      ], tokens, "A token lets a script or another system use the API in your name.")),
      card(session.user.came_by_link ? "Choose a password" : "Change your password", null, form("stack", savePassword,
        !session.user.came_by_link &&
          field("Current password", "current", { type: "password", required: true, autocomplete: "current-password" }),
        field("New password", "password", { ...secret, hint: "At least 10 characters." }),
        field("Repeat it", "again", secret),
        h("button.button.primary", "Save password")))),
  ];
  return { title: "Account", load: () => get("tokens"), view };
}

export function peoplePage() {
  const showLink = (name, { link }) => showOnce(`Sign-in link for ${name}`,
    "It works once, within 24 hours, and lets them choose a password.",
    new URL(new URL(link).hash, location.href).href); // behind a proxy, only the browser knows the address
  const add = () => ask({
    title: "Add a person",
    body: [field("Name", "name", { required: true, maxlength: 64 }), select("Role", "role", ROLES)],
    confirm: "Add",
    action: async (values) => showLink(values.name, await post("users", values)),
  });
  const changeRole = (user) => ask({
    title: `Role of ${user.name}`,
    body: select("Role", "role", ROLES, { value: user.role }),
    confirm: "Save",
    async action(values) {
      await put(`users/${user.id}/role`, values);
      session.user = await get("session");
    },
  });
  const view = (users) => [
    settingsHeading("People"),
    card("People", button("Add a person", add, { kind: "primary", icon: "plus" }), table([
      ["Name", (user) => h("strong", user.name)],
      ["Role", (user) => sentence(user.role)],
      ["Password", (user) => (user.has_password ? "Chosen" : badge("warn", "Not chosen yet"))],
      ["", (user) => h(".actions",
        button("Change role", () => changeRole(user), { kind: "small" }),
        button("Sign-in link", async () => showLink(user.name, await post(`users/${user.id}/link`)), { kind: "small" }),
        removeButton("Remove", user.name, "They are signed out, and their tokens stop working.", `users/${user.id}`))],
    ], users)),
  ];
  return { title: "People", load: () => get("users"), view };
}

export function webhooksPage() {
  const add = button("Add a webhook", () => ask({
    title: "Add a webhook",
    body: field("Address", "url", { type: "url", required: true, placeholder: "https://" }),
    confirm: "Add",
    async action(values) {
      const { secret } = await post("webhooks", values);
      showOnce("Signing secret", "The receiver can check X-Beltgrade-Signature with it. It is not shown again.", secret);
    },
  }), { kind: "primary", icon: "plus" });
  const status = ({ problem, tried_s, unencrypted }) => {
    if (problem) return h("span.bad", `${unencrypted ? "Stopped" : "Retrying"}: ${problem}`);
    return tried_s ? `Delivered ${moment(tried_s)}` : "Not called yet";
  };
  const view = (webhooks) => [
    settingsHeading("Webhooks"),
    webhooks.length
      ? card("Webhooks", add, table([
        ["Address", (webhook) => [h("span.mono.breaks", webhook.url), " ", webhook.unencrypted && badge("bad", "Not encrypted: use https://")]],
        ["Last call", status],
        ["", ({ id }) => h(".actions",
          button("Send a test", () => change(post(`webhooks/${id}/test`), "The test was delivered"), { kind: "small" }),
          removeButton("Remove", "this webhook", "It hears of no more alarms.", `webhooks/${id}`))],
      ], webhooks))
      : empty("alarm", "No webhooks", "Add the address of a chat room or a pager, and every new alarm is posted to it.", add),
  ];
  return { title: "Webhooks", everyMs: 5000, load: () => get("webhooks"), view };
}
