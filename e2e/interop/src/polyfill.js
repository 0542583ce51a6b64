// js-libp2p calls Promise.withResolvers, which Node 20 lacks.
Promise.withResolvers ??= /** @template T */ () => {
  const deferred = /** @type {PromiseWithResolvers<T>} */ ({});
  deferred.promise = new Promise((resolve, reject) => Object.assign(deferred, { resolve, reject }));
  return deferred;
};
