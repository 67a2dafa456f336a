import createClient, { type Client } from "openapi-fetch";

import type { components, paths } from "./schema.js";

export type { components, operations, paths } from "./schema.js";
export type Problem = components["schemas"]["Problem"];

/** A client of the server at `url`, such as `http://127.0.0.1:8080`. `token` is an API token or a JWT. */
export function connect(url: string, token: string): Client<paths> {
  return createClient<paths>({ baseUrl: url, headers: { Authorization: `Bearer ${token}` } });
}
