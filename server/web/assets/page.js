// What all views share. main.js keeps it up to date.
export const page = {
  stale: false,  // The server has stopped answering, so what is shown may no longer hold.
  mayAct: false,
  width: 0,  // Of a card's content, in pixels.
  opened: new Set(),  // The keys of the folds that the reader has opened.
  draw: undefined,
};

// An address is #/VIEW/NAMESPACE/MORE?QUERY.
export function address(parts, query = []) {
  const search = String(new URLSearchParams(query));
  return `#/${parts.map(encodeURIComponent).join('/')}${search && `?${search}`}`;
}

export function parseAddress() {
  const [path, search] = location.hash.split('?');
  try {
    return {parts: path.split('/').slice(1).map(decodeURIComponent), query: new URLSearchParams(search)};
  } catch {
    return {parts: [], query: new URLSearchParams()};
  }
}
