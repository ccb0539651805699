// Giving a belt a command, and following it until the board itself has answered.

import { get, newIntent, path, pause, persist, post, remove } from "../api.js";
import { change } from "../ui.js";

const POLL_MS = 200;

/** Post something that gives this belt a command. `cancelled` withdraws the command if it can. */
export async function deliver(name, route, details, cancelled) {
  cancelled?.throwIfAborted();
  // The service knows a repeat by its key, so asking again never fires a second pulse.
  const intent = newIntent();
  const send = () => post(route, details, null, intent);
  const withdraw = async () => {
    const { state } = await persist(() => remove(path`belts/${name}/commands/${intent.key}`, intent));
    if (state === "cancelled") throw cancelled.reason;
    return persist(send); // the service has it already, so this only fetches the answer
  };
  const withdrawn = new Promise((resolve) => cancelled?.addEventListener("abort", resolve)).then(withdraw);
  const sent = persist(() => (cancelled?.aborted ? withdrawn : send()));
  return Promise.race([sent, withdrawn]).catch((error) => (cancelled?.aborted ? withdrawn : Promise.reject(error)));
}

/** Returns the service's answer, once the board has obeyed. */
export async function order(name, action, details, cancelled) {
  const answer = await deliver(name, path`belts/${name}/${action}`, details, cancelled);
  await obeyed(answer.command_id ?? answer.id);
  return answer;
}

export const command = (name, action, details, message, cancelled) => change(order(name, action, details, cancelled), message);

async function obeyed(commandId) {
  for (;;) {
    const { state, reason, board } = await persist(() => get(`commands/${commandId}`));
    if (state === "done") return;
    if (state === "refused") throw new Error(`The board refused: ${reason}`);
    if (state === "expired") throw new Error(`It is not known whether ${board} obeyed: ${reason}. Check the belt before trying again.`);
    await pause(POLL_MS);
  }
}
