// The HTTP client. URLs are relative, so they include the authentication token.

export class EditConflictError extends Error {}

/** The rater and the mode, which accompany every request. */
export const viewer = { rater: "", mode: "suggested" };

async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error(
      "actsure has stopped, so nothing more can be saved here. Earlier decisions are safe: " +
        "run the same command again, and open the address that it prints.",
    );
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw new (response.status === 409 ? EditConflictError : Error)(error);
}

function buildUrl(name, query) {
  const entries = Object.entries({ ...viewer, ...query }).filter(([, value]) => value != null);
  return `api/${name}?${new URLSearchParams(entries)}`;
}

export const getJson = async (name, query) => (await sendRequest(buildUrl(name, query))).json();

export const getBlob = async (name, query) => (await sendRequest(buildUrl(name, query))).blob();

export async function postJson(name, body) {
  const options = { method: "POST", body: JSON.stringify({ id: crypto.randomUUID(), ...viewer, ...body }) };
  return (await sendRequest(`api/${name}`, options)).json();
}

/** Yields each video frame as it arrives: its index and a JPEG blob. */
export async function* streamFrames(query, signal) {
  const HEADER_BYTES = 8;
  const reader = (await sendRequest(buildUrl("frames", query), { signal })).body.getReader();
  let buffer = new Uint8Array();
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const combined = new Uint8Array(buffer.length + chunk.value.length);
    combined.set(buffer);
    combined.set(chunk.value, buffer.length);
    buffer = combined;
    while (buffer.length >= HEADER_BYTES) {
      const header = new DataView(buffer.buffer, buffer.byteOffset);
      const end = HEADER_BYTES + header.getUint32(4, true);
      if (buffer.length < end) break;
      yield [header.getUint32(0, true), new Blob([buffer.subarray(HEADER_BYTES, end)], { type: "image/jpeg" })];
      buffer = buffer.subarray(end);
    }
  }
}
