// Asks before acting, and shows a refusal where it can be answered.
import {html, patch} from './dom.js';
import {button} from './widgets.js';

// A field is {name, label} and an input's attributes. `act` takes their values, and the dialog stays while it fails.
// Gives what `act` has given, or undefined if the reader has backed out.
export function confirm({title, text, fields = [], verb, danger = false, act}) {
  const dialog = document.documentElement.appendChild(document.createElement('dialog'));
  const {promise, resolve} = Promise.withResolvers();

  async function submit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    draw({busy: true});
    try {
      resolve(await act(values));
      dialog.close();
    } catch (error) {
      draw({refusal: error.status === 0 ? `${error.message} This may have taken effect; it is safe to try again.` : error.message});
    }
  }

  function draw({busy = false, refusal}) {
    patch(dialog, [html('form', {submit},
      html('h2', {}, title),
      html('p', {}, text),
      fields.map(({label, ...attributes}) => html('label', {}, label, html('input', attributes))),
      refusal && html('p.notice.bad', {role: 'alert'}, refusal),
      html('div.row', {}, button('Back', () => dialog.close()), html(danger ? 'button.danger' : 'button', {disabled: busy}, verb)))]);
  }

  dialog.onclose = () => {
    dialog.remove();
    resolve(undefined);
  };
  addEventListener('hashchange', () => dialog.close(), {once: true});
  draw({});
  dialog.showModal();
  return promise;
}
