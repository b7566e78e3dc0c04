// Users' values, shown exactly as they are stored.
import {html} from './dom.js';
import {fold, plural} from './widgets.js';

const SHORT = 160;

const textOf = ({data}) => new TextDecoder().decode(Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0)));
const codecOf = ({metadata}) => metadata.find(({key}) => key === 'codec')?.value;

// A number keeps its digits, which JSON.stringify gives back. JavaScript's own would round those beyond 2^53.
export const keepDigits = (_, value, {source}) => (typeof value === 'number' ? JSON.rawJSON(source) : value);

// Undefined if there is no payload, or it is not JSON.
export function decode(payload, reviver) {
  try {
    return JSON.parse(textOf(payload), reviver);
  } catch {
    return undefined;
  }
}

export function encode(text) {
  return {data: btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join('')), handwritten: true};
}

// All of a short text, or the beginning of a long one that opens to `whole()`.
export function clipped(key, text, whole = () => text) {
  if (text.length <= SHORT) return html('code', {}, text);
  return fold(key, html('code', {}, `${text.slice(0, SHORT)}…`), () => html('pre', {}, whole()));
}

export function payloadView(key, payload) {
  const codec = codecOf(payload);
  if (codec !== undefined || payload.encoding !== 'JSON') {
    const kind = codec !== undefined ? ` from codec ${codec}` : payload.encoding === 'PROTOBUF' ? ' of Protobuf' : '';
    const size = plural(Math.floor((3 * payload.data.replace(/=+$/, '').length) / 4), 'byte');
    return fold(key, html('code', {}, size + kind), () => html('pre', {}, `In base64: ${payload.data}`));
  }
  const beginning = textOf({data: payload.data.slice(0, 8 * SHORT)}) || 'null';
  return clipped(key, beginning, () => JSON.stringify(decode(payload, keepDigits), null, 2) ?? textOf(payload));
}

export function failureText(failure) {
  const own = [failure.type, failure.message].filter(Boolean).join(': ') || failure.kind.toLowerCase().replace('_', ' ');
  return failure.cause ? `${own}; caused by ${failureText(failure.cause)}` : own;
}
