// The server's API, in Protobuf's JSON: 64-bit numbers are strings, and bytes are base64.

export class CallError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// It is kept until the tab is closed.
export const setToken = (token) => sessionStorage.setItem('token', token);

export async function call(method, request = {}) {
  const headers = {'Content-Type': 'application/json'};
  const token = sessionStorage.getItem('token');
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(`api/${method}`, {method: 'POST', headers, body: JSON.stringify(request)})
    .catch(() => Promise.reject(new CallError(0, 'The server does not answer. This is what it last said.')));
  const answer = await response.json().catch(() => ({error: response.statusText}));
  if (!response.ok) throw new CallError(response.status, answer.error);
  return answer;
}

// A JSON payload's value, or a few words about any other.
export function decode(payload) {
  const bytes = Uint8Array.from(atob(payload.data), (letter) => letter.charCodeAt(0));
  if (payload.encoding !== 'JSON') return `(${bytes.length} bytes${payload.encoding === 'PROTOBUF' ? ' of Protobuf' : ''})`;
  const text = new TextDecoder().decode(bytes);
  try {
    return JSON.parse(text || 'null');
  } catch {
    return text;
  }
}

export const statusOf = (run) => run.status.replace('RUN_STATUS_', '').toLowerCase();
