// Asks the worker.

import { credentials } from "./token.js";

const PATIENCE_MS = 20000;

export class TokenRefused extends Error {}

/** The worker answered, and said why it cannot serve the request. */
export class Refused extends Error {}

export async function ask(path, query, signal, body) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]),
    headers: credentials(),
    cache: "no-store",
  });
  if (response.status === 401) throw new TokenRefused();
  const answer = await response.json();
  signal.throwIfAborted();
  if (answer.error) throw new Refused(answer.error);
  return answer;
}
