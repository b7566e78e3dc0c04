// Views describe elements, and `patch` makes the page match. An element that is still wanted is kept, and with it
// its focus and its scrolling. Strings become text nodes, so nothing that a user wrote is ever read as HTML.

// `name` may end in classes, as in "span.badge". An attribute that is a function handles that event. Among its
// siblings, an element is known by its attribute `key`, or else by its place; false and null hold a place.
const describer = (space) => (name, attributes = {}, ...children) => {
  const [tag, ...classes] = name.split('.');
  const {key, ...rest} = attributes;
  return {space, tag, key, attributes: {class: classes.join(' ') || undefined, ...rest}, children};
};
export const html = describer('http://www.w3.org/1999/xhtml');
export const svg = describer('http://www.w3.org/2000/svg');

const lastAttributes = new WeakMap();
const lastChildren = new WeakMap();

function identified(children, path = '') {
  return children.flatMap((child, index) => {
    if (Array.isArray(child)) return identified(child, `${path}${index}.`);
    if (child === false || child === null || child === undefined) return [];
    return [[`${path}${child.key === undefined ? index : `#${child.key}`} ${child.tag}`, child]];
  });
}

function setAttribute(element, name, value) {
  if (typeof value === 'function') element[`on${name}`] = value;
  else if (name === 'value' || name === 'checked') element[name] = value;
  else if (value === false || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? '' : value);
}

function update(node, wanted) {
  if (!wanted.tag) {
    if (node.data !== String(wanted)) node.data = wanted;
    return;
  }
  patch(node, wanted.children);
  const before = lastAttributes.get(node) ?? {};
  for (const name of Object.keys({...before, ...wanted.attributes})) {
    if (wanted.attributes[name] !== before[name]) setAttribute(node, name, wanted.attributes[name]);
  }
  lastAttributes.set(node, wanted.attributes);
}

export function patch(parent, children) {
  const wanted = new Map(identified(children));
  const nodes = lastChildren.get(parent) ?? new Map();
  lastChildren.set(parent, nodes);
  for (const [id, node] of nodes) {
    if (!wanted.has(id) && nodes.delete(id)) node.remove();
  }
  let next = parent.firstChild;
  for (const [id, child] of wanted) {
    if (!nodes.has(id)) nodes.set(id, child.tag ? document.createElementNS(child.space, child.tag) : new Text());
    const node = nodes.get(id);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, child);
  }
}
