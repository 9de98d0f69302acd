// Calls to the console's server, and the credential that they bear.

const CREDENTIAL = "grainline-credential";

/** The server has not let this browser in. */
export class Locked extends Error {}

async function post(name, body, secret, timeout) {
  const response = await fetch(`api/${name}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${secret}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
    // The cast is for Debian 12's TypeScript, which does not know this call.
    signal: /** @type {any} */ (AbortSignal).timeout(timeout),
  }).catch(() => {
    throw new Error("the console does not answer");
  });
  const answer = await response.json();
  if (response.ok) return answer;
  throw new (response.status === 401 ? Locked : Error)(answer.error);
}

export function call(name, body, timeout = 5000) {
  return post(name, body, localStorage.getItem(CREDENTIAL), timeout);
}

/** Trades the key in the address, if there is one, for the credential. */
export async function signIn() {
  const key = location.hash.match(/^#key=(\w+)$/)?.[1];
  if (!key) return;
  history.replaceState(null, "", "#/flows");
  // A used key does no harm in a browser that has the credential. Any other finds out at its first call.
  await post("session", null, key, 60_000).then(
    (credential) => localStorage.setItem(CREDENTIAL, credential),
    () => {},
  );
}
