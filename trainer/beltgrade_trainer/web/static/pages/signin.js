import { get, post, session } from "../api.js";
import { h, hooks } from "../dom.js";
import { sentence } from "../format.js";
import { field, form, toast } from "../ui.js";

let problem = null;

async function signIn(route, details) {
  try {
    session.user = await post(route, details);
    problem = null;
  } catch (error) {
    problem = sentence(error.message);
  }
}

export async function useLink(secret) {
  await signIn("session/link", { secret });
  // Whoever has a password and needs a link has forgotten it.
  if (session.user?.has_password) history.replaceState(null, "", "#/settings");
  if (session.user) return;
  // Whoever opens their link a second time is still signed in from the first.
  session.user = await get("session").catch(() => null);
  if (session.user) toast(`That link has been used. You are still signed in as ${session.user.name}.`, "quiet");
}

export function signInView() {
  const submit = async (values) => {
    await signIn("session", values);
    await hooks.reload();
  };
  return h("main.gate", { key: "gate" }, form("card", submit,
    h(".brand", h("img", { src: "static/icon.svg", alt: "" }), h("h1", "beltgrade")),
    field("Name", "name", { required: true, autofocus: true, autocomplete: "username", autocapitalize: "none" }),
    field("Password", "password", { required: true, type: "password", autocomplete: "current-password" }),
    problem && h("p.notice.bad", { role: "alert" }, problem),
    h("button.button.primary", "Sign in"),
    h("small.muted", "No password yet, or forgotten it? An admin can give you a sign-in link. ",
      "For the first admin's, run ", h("code", "beltgrade users link admin"), " on the trainer's machine.")));
}
