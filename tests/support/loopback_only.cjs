// server-everything has no option for its address, and would listen on all of them.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, Number(port), "127.0.0.1", ...rest);
};
setTimeout(() => process.exit(1), 60_000).unref(); // should a test leave it behind
