// The server's API, in Protobuf's JSON: 64-bit numbers are strings, and bytes are base64.

// The server holds a query or an update for up to 10 s.
const patienceFor = (method) => (/^(Query|Update|Count)/.test(method) ? 15_000 : 5000);

// The status is HTTP's, or 0 if no answer came.
export class CallError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const orNullIfMissing = (error) => (error.status === 404 ? null : Promise.reject(error));

export async function call(method, request = {}) {
  const headers = {'Content-Type': 'application/json'};
  const token = sessionStorage.getItem('token');
  if (token) headers.Authorization = `Bearer ${token}`;
  let response;
  let answer;
  try {
    const signal = AbortSignal.timeout(patienceFor(method));
    response = await fetch(`api/${method}`, {method: 'POST', headers, body: JSON.stringify(request), signal});
    answer = await response.json();
  } catch {
    if (response?.ok === false) throw new CallError(response.status, response.statusText);
    throw new CallError(0, 'The server does not answer.');
  }
  if (!response.ok) throw new CallError(response.status, answer.error);
  return answer;
}

export const newRequestId = () => crypto.getRandomValues(new Uint32Array(4)).join('-');
